"""The Lightning plugin: modules, callbacks, data modules, methods, networks and scores."""
