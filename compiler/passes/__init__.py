"""The passes, in four groups. `tilery.compiler.pipeline` orders them."""
