// CMake needs one source file to precompile precompiled.hpp.
