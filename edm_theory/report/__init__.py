"""Every estimate on one page, and t-SNE."""
