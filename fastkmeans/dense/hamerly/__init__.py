"""The screen for rows of few columns, with one bound for each row, after Hamerly (2010).

The rows lie across the lanes of a tile, and meet a list of centres. Usually that lists them all. With `exponion` it
lists only those in a ball around the row's last centre, after the Exponion method of Newling and Fleuret (2016).
"""
