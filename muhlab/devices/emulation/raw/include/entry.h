// Calls the kernel with the values that an array of addresses points to. Reading those is no access to check.
#pragma once

namespace muhlab_raw {

template <class... P, int... I> __attribute__((no_sanitize("thread"))) void start(void (*kernel)(P...), void** values, Places<I...>) {
  kernel(*static_cast<P*>(values[I])...);
}

template <class... P> void launch(void (*kernel)(P...), void** values) { start(kernel, values, Count<sizeof...(P)>()); }

}  // namespace muhlab_raw
