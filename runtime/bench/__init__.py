"""What a model costs on this node, for pstn-bench."""
