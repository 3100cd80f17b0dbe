"""Matrix products: `schedule` plans one for a shape, and the one kernel of its dtype follows the plan."""
