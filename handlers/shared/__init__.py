"""What the ops of several frontends have in common, in no frontend's terms. Nothing here is registered."""
