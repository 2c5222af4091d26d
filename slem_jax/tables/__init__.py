"""Tables: reading them, typing their columns, and coding them as the arrays that methods take."""
