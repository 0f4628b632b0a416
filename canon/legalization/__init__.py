"""What a target is made of, and the driver that fits a graph to one."""
