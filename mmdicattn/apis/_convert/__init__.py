"""Converting a pretrained ViT."""
