"""Choose the first stage's features on the pilot rows."""
