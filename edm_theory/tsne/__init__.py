"""t-SNE of the features of images that were not trained on."""
