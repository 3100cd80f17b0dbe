"""What the targets share for ops that are not loop nests: sorts, cumulative ops and factorisations."""
