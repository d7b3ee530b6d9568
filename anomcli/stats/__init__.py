"""Array mathematics. NaN is a missing value.

In shapes, n counts rows, d columns and g groups. `x` (n, d) holds rows in input units, `y`
transformed rows, `z` standardized rows, and `groups` (n,) the group index of each row.
A row's "drop" is the peak log density minus its own: half its squared Mahalanobis distance.
"""
