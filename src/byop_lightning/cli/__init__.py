"""The entry points: compose a config, build the parts, run the stages."""
