// The statements that compute.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <weft/ops.hpp>

#include "runtime/tensor/access.hpp"
#include "tests/autograd/oracle/program.hpp"

namespace weft::test {

/// Computes from one or two tensors, on the line `at`.
struct Recipe {
  const char* op = "";
  Kind kind = Kind::function;
  std::size_t inputs = 1;
  Tensor (*make)(const Tensor& a, const Tensor& b, Caller at) = nullptr;
};

namespace {

using In = const Tensor&;
using enum Kind;

/// How many reads docs/gradient-checks.md says that Weft remembers.
constexpr std::size_t remembered_reads = 16;

Tensor as_real(const Tensor& x) {
  return broadcast_to(x.to(DType::float64), {2, 2});
}

Tensor rows(const Tensor& x, std::int64_t first, Caller at) {
  return index_select(x, 0, tensor<std::int64_t>({first, 0}).to(x.place()), at);
}

const Recipe plus{"add", function, 2, [](In a, In b, Caller at) { return Operand(a, at) + b; }};
const Recipe minus{"sub", function, 2, [](In a, In b, Caller at) { return Operand(a, at) - b; }};
const Recipe times{"mul", function, 2, [](In a, In b, Caller at) { return Operand(a, at) * b; }};
const Recipe product{"matmul", function, 2, [](In a, In b, Caller at) { return matmul(a, b, at); }};
const Recipe squash{"tanh", function, 1, [](In a, In, Caller at) { return tanh(a, at); }};
const Recipe lookup{"gather", function, 1, [](In a, In, Caller at) { return rows(a, 1, at); }};
const Recipe square_root{"sqrt", function, 1, [](In a, In, Caller at) { return sqrt(a, at); }};
const Recipe total{"sum", function, 1, [](In a, In, Caller at) { return sum(a, at); }};
const Recipe detaching{"detach", cut, 1, [](In a, In, Caller at) { return detach(a, at); }};
const Recipe plus_under_no_grad{"add", no_grad, 2,
                                [](In a, In b, Caller at) { return NoGrad(), Operand(a, at) + b; }};

const std::vector<Recipe> functions{
    plus, minus, times, product, squash, lookup, {"sin", function, 1, [](In a, In, Caller at) {
                                                    return sin(a, at);
                                                  }}};

const std::vector<Recipe> step_functions{
    {"sign", cut, 1, [](In a, In, Caller at) { return sign(a, at); }},
    {"round", cut, 1, [](In a, In, Caller at) { return round(a, at); }},
    {"floor", cut, 1, [](In a, In, Caller at) { return floor(a, at); }},
    {"ceil", cut, 1, [](In a, In, Caller at) { return ceil(a, at); }}};

const std::vector<Recipe> other_cuts{
    {"argmax", cut, 1, [](In a, In, Caller at) { return as_real(argmax(a, 0, true, at)); }},
    {"less", cut, 1, [](In a, In, Caller at) { return as_real(lt({a, at}, 0)); }},
    {"cast", cut, 1, [](In a, In, Caller at) { return as_real(a.to(DType::int64, at)); }},
    detaching,
    detaching,
    plus_under_no_grad};

/// Whether a number has so few digits that a program might have it as a constant.
bool is_short(double number) {
  if (!std::isnormal(number)) return true;
  const double twelve_bits = std::ldexp(number, 11 - std::ilogb(number));
  if (twelve_bits == std::round(twelve_bits)) return true;
  const double digits = number * std::pow(10, 4 - std::floor(std::log10(std::abs(number))));
  return std::abs(digits - std::round(digits)) < 0.02;  // As far as a float can tell.
}

}  // namespace

Program::Handle Program::moved(const Handle& x, const Place& to) {
  if (x.placed.place() == to) return x;
  const Caller at = next_line();
  // The twin has an op in the move's place, so that gradients are summed in the same order.
  return {x.placed.to(to, at), at_home([&] { return x.twin + 0; }),
          record_.add({function, "move", to.node(), at.line, {x.step}, is_scalar(x)})};
}

Program::Handle Program::apply(const Recipe& recipe, const Handle& a, const Handle& b, Flaw flaw) {
  const Handle beside = recipe.inputs == 1 ? a : moved(b, a.placed.place());
  const Caller at = next_line();
  Handle result{flaw == Flaw::fails_forward ? rows(a.placed, 9, at)
                                            : recipe.make(a.placed, beside.placed, at),
                at_home([&] { return recipe.make(a.twin, beside.twin, at); })};
  std::vector inputs{a.step, beside.step};
  inputs.resize(recipe.inputs);
  result.step = record_.add({recipe.kind, recipe.op, a.placed.place().node(), at.line, inputs,
                             result.placed.rank() == 0, flaw});
  if (flaw != Flaw::none)
    cluster_.expect_failure(record_[result.step], flaw == Flaw::fails_forward);
  return result;
}

Program::Handle Program::apply(const Recipe& recipe, const Handle& a) {
  return apply(recipe, a, recipe.inputs == 1 ? a : any_matrix());
}

Program::Handle Program::constant(const Place& place) {
  const Tensor values = random_values();
  return {values.to(place), values + 0, record_.add({Kind::constant, "", place.node()})};
}

// Products of products would overflow, which CheckFinite would take for a failure.
Program::Handle Program::bounded(const Handle& x) {
  const auto is_large = [](double value) { return std::abs(value) > 100; };
  return std::ranges::any_of(*peek(x.twin), is_large) ? apply(squash, x) : x;
}

void Program::use_parameter() {
  const Handle* weight = pick(parameters_);
  if (weight == nullptr) return;
  const Handle x = constant(dice_.one_in(4) ? any_place() : weight->placed.place());
  keep(apply(dice_.pick<Recipe>({plus, times, product}), x, *weight));
}

void Program::compute() {
  const Recipe& recipe = dice_.pick(functions);
  keep(bounded(apply(recipe, any_matrix())));
}

void Program::move() {
  const Handle x = any_matrix();
  const Place place = any_place();
  if (x.placed.place() != place) keep(moved(x, place));
}

void Program::cut_path() {
  const Recipe& recipe = dice_.pick(dice_.one_in(4) ? step_functions : other_cuts);
  keep(apply(recipe, any_matrix()));
}

void Program::detach_last() {
  if (const auto x = last_result(false)) keep(apply(detaching, *x));
}

void Program::straight_through() {
  const Handle x = any_matrix();
  const Handle steps = apply(dice_.pick(step_functions), x);
  keep(apply(plus, x, apply(detaching, apply(minus, steps, x))));
}

void Program::add_constant() {
  keep(constant(any_place()));
}

void Program::add_failing_op() {
  const Handle x = any_matrix();
  // At home the op itself would throw.
  if (!x.placed.place().is_home() && dice_.one_in(2)) {
    return keep(apply(lookup, x, x, Flaw::fails_forward));
  }
  const Handle zero = apply(minus, x, x);
  keep(apply(square_root, zero, zero, Flaw::fails_backward));
}

void Program::change_result() {
  const std::optional<Handle> x = last_result(false);
  if (!x) return;
  const Handle y = moved(bounded(any_matrix()), x->placed.place());
  const std::vector<double> before = *peek(x->twin);
  const Recipe in_place{"mul", function, 2, [](In a, In b, Caller at) {
                          Tensor same = a;
                          return same *= Operand(b, at);
                        }};
  const Index step = apply(in_place, *x, y).step;
  record_.note(fmt::format("  in place of t{}", x->step));
  for (Handle& alias : results_) {
    if (alias.step == x->step) alias.step = step;
  }
  count("result changed in place");
  if (!record_[step].poisoned && !cluster_.has_had_faults() && !allows_faults_) return;

  const auto values = peek(x->placed);
  if (values && !record_[step].poisoned && equal(*values, x->twin)) return;
  if (values) {
    require(record_[step].poisoned || cluster_.has_had_faults(), "an op in place went wrong");
    require(equal(*values, tensor<double>(before, {2, 2})), "a failed op has changed its tensor");
    count("failure in place: a result kept its value");
  }
  std::erase_if(results_, [&](const Handle& alias) { return alias.step == step; });
  record_.note(fmt::format("drop t{}", step));
}

Program::Handle Program::call(const Module& module, const Handle& x, const Module* inner,
                              bool is_inner) {
  const Caller at = next_line();
  ModuleCall entry{.line = at.line, .is_unregistered = is_inner};
  for (const Handle& p : module.parameters) entry.parameters.insert(p.step);
  return module.block->call(at, [&] {
    const Record::InModule inside(record_, entry);
    Handle y = apply(dice_.one_in(2) ? product : plus, x, module.parameters[0]);
    // Now and then forward() forgets a parameter.
    if (module.parameters.size() > 1 && !dice_.one_in(3)) y = apply(plus, y, module.parameters[1]);
    return inner == nullptr ? y : call(*inner, y, nullptr, true);
  });
}

void Program::call_module() {
  const Module* outer = pick(modules_);
  if (outer == nullptr) return compute();
  const Module* inner = pick(modules_, [&](const Module& other) { return &other != outer; });
  const Handle x = dice_.one_in(2) ? any_matrix() : constant(outer->parameters[0].placed.place());
  keep(bounded(call(*outer, x, dice_.one_in(3) ? inner : nullptr, false)));
}

void Program::validate() {
  const Module* module = pick(modules_);
  const Handle x = constant(any_place());
  if (module == nullptr) return read(apply(plus_under_no_grad, x));
  const Handle input = moved(x, module->parameters[0].placed.place());
  const Caller at = next_line();
  ModuleCall entry{.line = at.line, .under_no_grad = true};
  for (const Handle& p : module->parameters) entry.parameters.insert(p.step);
  const NoGrad validation;
  const Handle y = module->block->call(at, [&] {
    const Record::InModule inside(record_, entry);
    return apply(plus_under_no_grad, input, module->parameters[0]);
  });
  if (dice_.one_in(2)) read(y);
}

Program::Handle Program::sum_of(const Handle& x) {
  return apply(total, x);
}

void Program::make_loss() {
  const std::optional<Handle> last = last_result(false);
  keep(sum_of(last && !dice_.one_in(6) ? *last : any_matrix()));
}

void Program::combine_losses() {
  const std::optional<Handle> last = last_result(true);
  const Handle* other = pick(results_, [&](const Handle& x) {
    return is_scalar(x) && !record_.needs_dropped_values(x.step);
  });
  if (!last || other == nullptr) return;
  const Recipe recipe = dice_.pick<Recipe>({plus, plus, plus, minus, times, squash, detaching});
  keep(bounded(apply(recipe, *last, *other)));
}

void Program::read(const Handle& x) {
  const Caller at = next_line();
  const std::vector values =
      is_scalar(x) ? std::vector{x.placed.item(at)} : x.placed.values<double>(at);
  const Index step = record_.add({.kind = Kind::read,
                                  .op = is_scalar(x) ? "item()" : "values()",
                                  .node = x.placed.place().node(),
                                  .line = at.line,
                                  .inputs = {x.step},
                                  .is_scalar = is_scalar(x),
                                  .under_no_grad = !detail::context().recording});
  require(equal(values, x.twin), "a value is wrong", fmt::format("t{}", x.step));
  reads_.push_back({values, step});
}

void Program::read_value() {
  const std::optional<Handle> last = last_result(!dice_.one_in(3));
  const Handle x = last ? *last : any_matrix();
  std::optional<NoGrad> as_a_constant;
  if (dice_.one_in(8)) as_a_constant.emplace();
  read(x);
}

// Weft recognises a value by its digits alone. So a value comes back only if they tell its origin.
bool Program::is_recognisable(const Read& source, double number) const {
  if (is_short(source.values[0]) || is_short(number) ||
      &reads_.back() - &source >= std::ptrdiff_t{remembered_reads}) {
    return false;
  }
  return std::ranges::none_of(reads_, [&](const Read& other) {
    const double ratio = number / other.values[0];
    return &other != &source && std::isnormal(ratio) && (is_short(ratio) || is_short(1 / ratio));
  });
}

void Program::bring_value_back() {
  if (reads_.empty()) return;
  const Read& source =
      reads_[reads_.size() - 1 - (dice_.one_in(4) ? dice_.below(reads_.size()) : 0)];
  const bool is_number = source.values.size() == 1;
  const double first = source.values[0];
  const double number = is_number ? dice_.pick<double>({first, 0.1 * first, first / 12}) : first;
  if (!is_recognisable(source, number)) return count("a value stays out, as it is ambiguous");

  const auto make = [&](const Place& place) {
    return is_number ? full({}, number, DType::float64, place)
                     : tensor<double>(source.values, {2, 2}).to(place);
  };
  const Tensor twin = [&] { return detail::Untracked(), make({}); }();
  const auto returned_at = [&](const Place& place) {
    record_.note(fmt::format("  {} comes back as {}", first, number));
    return record_.add({returned, "", place.node(), 0, {source.step}, is_number});
  };
  const std::optional<Handle> x = last_result(!dice_.one_in(4));
  if (!is_number || !x || dice_.one_in(4)) {
    const Place place = any_place();
    return keep({make(place), twin, returned_at(place)});
  }

  const bool adds = !dice_.one_in(3);
  const Caller at = next_line();
  const Operand left(x->placed, at);
  const Place place = x->placed.place();
  keep({adds ? left + number : left * number,
        at_home([&] { return adds ? x->twin + twin : x->twin * twin; }),
        record_.add({function,
                     adds ? "add" : "mul",
                     place.node(),
                     at.line,
                     {x->step, returned_at(place)},
                     is_scalar(*x)})});
}

void Program::compute_from_gradient() {
  const Handle* p = pick(parameters_, [&](const Handle& x) { return gradients_.contains(x.step); });
  if (p == nullptr) return;
  const Caller at = next_line();
  Step step{gradient, "grad()", p->placed.place().node(), at.line};
  step.made_by_pass_over = record_.last_pass_over(p->step).reached;
  record_.add(Act::read_gradient, p->step);
  const Handle g{*p->placed.grad(at), gradients_.at(p->step), record_.add(step)};
  const Recipe recipe = dice_.pick<Recipe>(
      {times, plus, squash, product, detaching, step_functions[0], plus_under_no_grad});
  keep(bounded(apply(recipe, g)));
}

}  // namespace weft::test
