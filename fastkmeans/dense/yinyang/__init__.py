"""The screen for rows of many columns, with a bound for each row and group of centres.

That is Yinyang k-means (Ding and others, 2015). With at most 16 centres, each has its own bound, as in Elkan (2003).
The centres lie across the lanes of a tile, and distances come from dot products in int8 or float32.
"""
