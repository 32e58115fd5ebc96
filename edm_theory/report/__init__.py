"""The HTML report: `analysis` computes it, `findings` words it and `build` lays it out."""
