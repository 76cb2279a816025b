"""CSV and other delimited text. `reader` runs the steps, which solvers' exports and workbooks use too.

1. `remarks` removes comments from the ends of rows.
2. `body` finds the separator, and which columns hold numbers, from the later rows.
3. `header` finds the columns' names and units, after `two_row_header` has joined any that span two rows.
4. `rows` picks the lines that hold data.
5. `dialect` finds the decimal mark, and `columns` parses the rows into arrays.
"""
