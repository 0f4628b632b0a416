"""How a frontend op reaches its handler: spellings, parameter types, and the binding between them."""
