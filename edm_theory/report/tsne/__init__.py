"""t-SNE of a model's features, on images that it was not trained on."""
