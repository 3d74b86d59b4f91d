"""The static pods of the API server, the scheduler and the controller manager."""
