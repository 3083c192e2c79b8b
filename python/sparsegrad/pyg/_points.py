"""PyG's searches among points."""
