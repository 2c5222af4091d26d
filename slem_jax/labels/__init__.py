"""The label side: spaces, groupings, joint distributions and decisions."""
