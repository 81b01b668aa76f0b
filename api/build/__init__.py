"""Ahead-of-time builds: kernels as C or Rust that needs only the driver.

project      reads `tilery.toml`
variants     the sets of assumptions that a kernel is compiled under
compiling    compiles them all, in parallel
launchers    what each kernel's function does, from its manifests, as `statements`
c, rust      print that, beside the support code that talks to the driver
outputs      writes the files, and knows when they are up to date
"""

LANGUAGES = ("c", "rust")
