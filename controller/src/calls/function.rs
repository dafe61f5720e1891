//! Handles through which Rust calls the executor's functions.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use farjit_protocol::{Arguments, RemoteAddr, Returned};

use super::values::place;
use super::{Output, Params, Pending, Value, ValueType};
use crate::engine::Engine;
use crate::handles::Liveness;
use crate::{Error, Jit, Result, Symbol};

/// A function in the executor that takes `A` and gives `R`. Calls from different threads run in parallel.
///
/// ```
/// let jit = farjit::Jit::new()?;
/// jit.add_ir("scale.ll", "
///     define i64 @scale(i32 %n, double %by) {
///         %wide = sitofp i32 %n to double
///         %product = fmul double %wide, %by
///         %result = fptosi double %product to i64
///         ret i64 %result
///     }")?;
/// assert_eq!(jit.function::<(i32, f64), i64>("scale")?.call((4, 2.5))?, 10);
/// assert!(jit.function::<i32, i64>("scale").is_err());
/// # Ok::<(), farjit::Error>(())
/// ```
pub struct Function<A, R> {
    target: Target,
    types: PhantomData<fn(A) -> R>,
}

#[derive(Clone)]
struct Target {
    engine: Arc<Engine>,
    address: RemoteAddr,
    liveness: Liveness,
}

impl Target {
    fn call(&self, arguments: Arguments, deadline: Option<Instant>) -> Result<Returned> {
        let _pin = self.engine.pin();
        self.liveness.check()?;
        self.engine.on_lane(deadline, |lane| lane.call(self.address, arguments))
    }
}

impl<A: Params, R: Output> Function<A, R> {
    /// Calls it and waits. If the executor crashes or exits, the error has its [`Error::exit_status`].
    pub fn call(&self, arguments: A) -> Result<R> {
        self.target.call(arguments.into_arguments(), None).map(R::from_returned)
    }

    /// The same, but kills the executor if the call takes longer than `limit`. A host function is never interrupted.
    pub fn call_within(&self, arguments: A, limit: Duration) -> Result<R> {
        self.target.call(arguments.into_arguments(), Instant::now().checked_add(limit)).map(R::from_returned)
    }

    /// Calls it from another thread, as [`Jit::spawn`] does. Which lane it gets is not specified.
    pub fn call_async(&self, arguments: A) -> Pending<R> {
        let function = self.clone();
        self.target.engine.calls.workers.run(move || function.call(arguments))
    }

    /// A pointer to it, for code in the executor.
    pub fn address(&self) -> RemoteAddr {
        self.target.address
    }
}

impl<A, R> Clone for Function<A, R> {
    fn clone(&self) -> Self {
        Self { target: self.target.clone(), types: PhantomData }
    }
}

impl<A, R> fmt::Debug for Function<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("address", &self.target.address).finish_non_exhaustive()
    }
}

impl Jit {
    /// Finds a function as [`Self::lookup`] does. If it came from IR, `A` and `R` must be its types.
    pub fn function<A: Params, R: Output>(&self, name: &str) -> Result<Function<A, R>> {
        self.function_of(&self.lookup(name)?)
    }

    /// The same for a symbol that this `Jit` has already found.
    pub fn function_of<A: Params, R: Output>(&self, symbol: &Symbol) -> Result<Function<A, R>> {
        Ok(Function { target: self.checked(symbol, A::TYPES, R::RESULT)?, types: PhantomData })
    }

    /// Takes any address for a function of this type. If it is not one, only the executor suffers.
    pub fn function_at<A: Params, R: Output>(&self, address: RemoteAddr) -> Function<A, R> {
        let target = Target { engine: Arc::clone(&self.engine), address, liveness: Liveness::default() };
        Function { target, types: PhantomData }
    }

    /// Calls a function whose type is known only at run time, perhaps from [`Symbol::signature`].
    ///
    /// ```
    /// use farjit::{Value, ValueType};
    ///
    /// let jit = farjit::Jit::new()?;
    /// let result = jit.call_values(&jit.lookup("ldexp")?, &[1.5.into(), 3.into()], Some(ValueType::F64))?;
    /// assert_eq!(result, Some(Value::F64(12.0)));
    /// # Ok::<(), farjit::Error>(())
    /// ```
    pub fn call_values(
        &self,
        symbol: &Symbol,
        arguments: &[Value],
        result: Option<ValueType>,
    ) -> Result<Option<Value>> {
        let arguments = arguments.iter().map(|argument| argument.parts());
        let types: Vec<_> = arguments.clone().map(|(ty, _)| ty).collect();
        let mut returned = self.checked(symbol, &types, result)?.call(place(arguments), None)?;
        Ok(result.map(|ty| ty.value(*ty.result(&mut returned))))
    }

    fn checked(&self, symbol: &Symbol, params: &[ValueType], result: Option<ValueType>) -> Result<Target> {
        if symbol.owner.as_ptr() != Arc::as_ptr(&self.engine) {
            return Err(Error::Stale);
        }
        symbol.check_call(params, result)?;
        Ok(Target { engine: Arc::clone(&self.engine), address: symbol.address, liveness: symbol.liveness.clone() })
    }
}
