"""Whether the rows thin out between neighbouring clusters, which they do not in noise of any shape.

A plain histogram along the line between two centres shows valleys in noise too, for three reasons. K-means chose that
line to part these very rows, two cells of a partition narrow where they meet, and discrete values leave gaps.
`profiles` undoes the first two, and `ties` the third.
"""
