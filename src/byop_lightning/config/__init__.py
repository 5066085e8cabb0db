"""Settings: composed with Hydra, checked, migrated and hashed."""
