//! Message passing over the Pioneer cluster interconnect.
