"""How `auto` chooses a model within the budget."""
