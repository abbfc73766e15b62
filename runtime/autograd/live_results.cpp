#include "runtime/autograd/tracking.hpp"
