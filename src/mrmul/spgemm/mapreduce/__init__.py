"""The mappers and reducers of a product's two passes."""
