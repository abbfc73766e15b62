#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>
#include <fstream>
#include <random>
#include <ranges>
#include <sstream>
#include <thread>
#include <weft/weft.hpp>
