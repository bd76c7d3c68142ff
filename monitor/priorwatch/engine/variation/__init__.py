"""How far traffic varies while nothing is wrong, and whether it has gone further."""
