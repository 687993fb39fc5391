"""The network: a canonicalizer in front of a timm backbone."""
