"""An OCR pipeline on its way through a conversion."""
