"""How good a model is: tallies of its predictions, and the table, plots and pictures made from them."""
