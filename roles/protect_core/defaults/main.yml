---
protect_core_form: native
