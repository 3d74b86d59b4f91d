"""What the areas that work on API objects share: reading them, modelling them, changing them."""
