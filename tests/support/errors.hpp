#pragma once

#include <boost/test/unit_test.hpp>
#include <initializer_list>
#include <string>
#include <string_view>
#include <weft/error.hpp>

namespace weft::test {

/// Whether `text` holds every one of `parts`. For BOOST_TEST, which then shows the text.
inline boost::test_tools::predicate_result mentions(std::string_view text,
                                                    std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (text.find(part) != std::string_view::npos) continue;
    boost::test_tools::predicate_result result(false);
    result.message() << "\"" << text << "\" lacks \"" << part << "\"";
    return result;
  }
  return true;
}

/// Whether `action` throws a weft::Error whose message holds every one of `parts`.
template <class Action>
boost::test_tools::predicate_result fails(const Action& action,
                                          std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    return mentions(error.what(), parts);
  }
  boost::test_tools::predicate_result result(false);
  result.message() << "nothing was thrown";
  return result;
}

/// The message of the weft::Error that `action` throws.
template <class Action>
std::string failure_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "it did not fail";
}

}  // namespace weft::test
