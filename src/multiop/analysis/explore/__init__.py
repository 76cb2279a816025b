"""`explore`: one offline page on which sliders redraw a surrogate's prediction."""
