"""ABX error (Schatz et al. 2013): is X nearer to an A of its own phone than to a B of another?"""
