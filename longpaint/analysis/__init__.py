"""Records in; means, intervals and rankings out. Imports no torch."""
