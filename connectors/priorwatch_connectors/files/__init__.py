"""CSV, JSON Lines and Parquet, read and written in bounded memory."""
