// weft review, approve and reject.

#include "apps/cli/commands.hpp"
