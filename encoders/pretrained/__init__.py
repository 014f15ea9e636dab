"""Pretrained models of transformers and timm, behind the same interface as our own."""
