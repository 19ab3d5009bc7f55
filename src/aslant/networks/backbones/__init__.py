"""Backbones: normalised pixels in, four feature maps at strides 4, 8, 16 and 32 out."""
