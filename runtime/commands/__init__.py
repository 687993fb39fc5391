"""The commands of a node. Each imports its work late, so that --help is quick."""
