#pragma once

// The whole report that a pass must give, and how a real one departs from it.

#include "tests/autograd/oracle/oracle.hpp"

namespace weft::test {

class Forecast {
 public:
  Forecast(const Record& record, const PassQuery& pass);

  /// The parameters that the report must have in one of its lists.
  Indices listed(Verdict::List list) const;
  /// The first way in which a report departs from this, or nothing.
  std::string difference(const BackwardReport& report) const;

  Indices roots;
  Indices reached;
  Names nodes;                    ///< Those with a share.
  bool spent = false;             ///< It needs values that an earlier pass has dropped.
  bool poisoned = false;          ///< It needs the result of an op that has failed.
  bool derivative_fails = false;  ///< Under CheckFinite.
  bool aimless = true;            ///< It reaches no parameter, and misses none.
  std::map<Index, Verdict> verdicts;

 private:
  void list_parameters(const Record& record, const PassQuery& pass);
  void list_functions(const Record& record, const PassQuery& pass);

  Indices stranded_;  ///< The steps on a lost node, and those behind them.
  /// The ops of which no rule says how many calls are dead ends, such as those of another thread.
  Names uncounted_;
  /// What the report must have. Each entry comes with its true explanations; none stands for any.
  std::map<std::string, Names> entries_;
};

}  // namespace weft::test
