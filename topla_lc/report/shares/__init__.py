"""How common each topic is, from the models' labels and a checked sample."""
