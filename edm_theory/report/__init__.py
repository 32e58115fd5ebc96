"""The HTML report: each estimate gives its `parts`, and `build` lays them out."""
