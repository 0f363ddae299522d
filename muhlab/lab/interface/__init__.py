"""The functions that muhlab.lab offers to notebooks, where no other layer is their home."""
