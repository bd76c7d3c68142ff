"""The Python interface. Import its names from ``priorwatch`` itself."""
