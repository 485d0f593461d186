"""The methods that learn more than φ: `pooled`, `aruba` and `auto`."""
